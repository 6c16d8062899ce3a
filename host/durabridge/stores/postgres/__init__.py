"""The PostgreSQL store. `sql/tables.sql` opens with its design. Only `url` imports without the extra."""
