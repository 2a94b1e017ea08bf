import runpy
from pathlib import Path

TOOL_PATH = Path(__file__).parents[2] / "tools" / "docstring_markdown.py"
render_docstring = runpy.run_path(str(TOOL_PATH))["render_docstring"]

DOCSTRING = """Compute a_i * b_i for `x_i < 0`,
    as follows::

        total = a_i * b_i

    Parameters
    ----------
    method : {"exact", "pseudo_likelihood"}, default="exact"
        The algorithm:

        - "exact" enumerates
          all states.
    seed, n_jobs
        As in `sample`.

    The other parameters are those of `RBM`.

    Returns
    -------
    ndarray of shape (n,)
        The products.

    References
    ----------
    Neal (2001). Annealed importance sampling.
    Statistics and Computing 11.
    Song et al. (2021). Score-based generative modeling.
    """
EXPECTED_MARKDOWN = r"""Compute a\_i \* b\_i for `x_i < 0`, as follows:

```text
total = a_i * b_i
```

**Parameters**

- `method` ({"exact", "pseudo\_likelihood"}, default="exact"): The algorithm:
  - "exact" enumerates all states.
- `seed`, `n_jobs`: As in `sample`.

The other parameters are those of `RBM`.

**Returns**

- ndarray of shape (n,): The products.

**References**

- Neal (2001). Annealed importance sampling. Statistics and Computing 11.
- Song et al. (2021). Score-based generative modeling."""


def test_numpy_docstring_is_rendered_as_markdown():
    assert render_docstring(DOCSTRING) == EXPECTED_MARKDOWN
