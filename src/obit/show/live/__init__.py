"""What `obit top` and `obit web` show. Every string from here is printable, and none is markup."""
