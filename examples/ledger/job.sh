rowtide run pipeline.toml --once
rowtide export lake/rates
rowtide export lake/rate_revisions
rowtide export lake/rate_ledger
