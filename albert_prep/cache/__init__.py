"""The token cache: Parquet chunks, the ledger, and reading them back."""
