rowtide run pipeline.toml --once

# A-17 comes again, a page shorter.
mv resubmitted.csv incoming/a-17.csv
rowtide run pipeline.toml --once
rowtide export lake/pages
