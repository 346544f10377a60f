//! Rowtide's Delta Lake table: log, commits, deletion vectors and key index
