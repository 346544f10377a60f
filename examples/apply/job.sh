rowtide load customers.csv --into lake/customers --key id
rowtide apply changes.csv --into lake/customers
rowtide export lake/customers
rowtide history lake/customers
