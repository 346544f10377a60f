//! Files in and out for Rowtide, with type inference
