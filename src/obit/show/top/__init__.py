"""`obit top`. Users' text reaches a widget only as a `Text`, which is never read as markup."""
