//! The `tidemark` binary.

/// It replaces C's `malloc` too, where librdkafka allocates every record.
#[cfg(feature = "jemalloc")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    tidemark::cli::main()
}
