"""Links aliases to outside Delta, Iceberg and Parquet tables, as inputs or as published copies."""
