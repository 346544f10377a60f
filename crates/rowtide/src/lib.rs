//! Keeps huge tables up to date at the cost of the change
