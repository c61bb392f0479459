/// Under bodies of many sizes, mimalloc and glibc keep far more memory.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// jemalloc reads its options from this symbol. It then gives large blocks back at once, and small
/// ones soon. With its defaults, the manual's formula for memory does not hold. With no delay at
/// all, a miss is a fifth slower.
#[expect(unsafe_code, reason = "jemalloc declares it as a weak `const char *`, which this is")]
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_OPTIONS: &[u8; 43] = b"oversize_threshold:65536,dirty_decay_ms:20\0";

fn main() -> std::process::ExitCode {
    herdgate::run()
}
