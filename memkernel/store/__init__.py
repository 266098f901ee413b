"""The SQL store: its tables, transactions, backups and export."""
