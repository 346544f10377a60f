//! Applies several files through one open table, and prints the seconds that each took.
//!
//! Usage: `open_table TABLE FILE...`

use std::time::Instant;

use rowtide::{Input, Table, WriteOptions};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let table = Table::at(&arguments.next().ok_or("usage: open_table TABLE FILE...")?)?;
    for file in arguments {
        let start = Instant::now();
        table.apply([Input::at(file)], &WriteOptions::default())?;
        println!("{}", start.elapsed().as_secs_f64());
    }
    Ok(())
}
