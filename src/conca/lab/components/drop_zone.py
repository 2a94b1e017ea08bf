"""The upload area, which takes one dropped or chosen file at a time."""

from nicegui import events, ui

from conca.lab.components.markup import render_element
from conca.lab.security import MAX_UPLOAD_BYTES
from conca.lab.state.file_input import FileInput

_UPLOADER_HEADER_TEMPLATE = """
<q-uploader-add-trigger />{prompt}
<q-btn unelevated no-caps color="primary" text-color="on-primary" label="Choose a file"
  @click="props.pickFiles" />
<template v-if="props.isUploading">
  <q-btn outline no-caps color="primary" label="Cancel" @click="props.abort" />
  <q-linear-progress :value="parseFloat(props.uploadProgressLabel) / 100" />
</template>
"""


def add_drop_zone(prompt: str, file_input: FileInput) -> None:
    """Add an upload area that passes its files and its errors to `file_input`."""

    async def save_upload(event: events.UploadEventArguments) -> None:
        await file_input.select_upload(event.file.name, event.file.save)

    def report_rejection(event: events.GenericEventArguments) -> None:
        if event.args == "max-file-size":
            file_input.report_error(
                "This file is above the limit of 1 GiB. Take fewer rows or columns."
            )
        else:
            file_input.report_error("Drop one file at a time.")

    def report_failure() -> None:
        uploader.reset()
        file_input.report_error("The file did not arrive.")

    uploader = ui.upload(max_file_size=MAX_UPLOAD_BYTES, auto_upload=True, on_upload=save_upload)
    uploader.on(
        "rejected", report_rejection, js_handler="files => emit(files[0].failedPropValidation)"
    )
    uploader.on("failed", report_failure, [])
    # The uploader rejects a duplicate of a file in its queue. `reset` would also empty the queue,
    # but aborts an upload in progress.
    uploader.on("uploaded", lambda: uploader.run_method("removeUploadedFiles"), [])
    uploader.props("flat").classes("drop-zone")
    header = _UPLOADER_HEADER_TEMPLATE.format(prompt=render_element("span", prompt))
    uploader.add_slot("header", header)
