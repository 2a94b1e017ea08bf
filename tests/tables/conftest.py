from support.table_fixtures import (  # noqa: F401
    customer_model,
    customer_table,
    evenings_path,
    new_customer_table,
    short_training,
)
