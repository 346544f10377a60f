rowtide load customers.csv --into lake/customers --key id --shape scd2 \
    --column-type valid_from=date --open-end 4000-12-31 --effective-at 2024-01-01
rowtide apply march.csv --into lake/customers --effective-column changed

# February's move arrives after March's.
rowtide apply late.csv --into lake/customers --effective-column changed
rowtide export lake/customers
rowtide export lake/customers --valid-at 2024-02-15
