use libmimalloc_sys::{mi_option_set_default, mi_option_t};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay` of mimalloc.h, which the bindings leave out.
const PURGE_DELAY: mi_option_t = 15;

fn main() -> std::process::ExitCode {
    // Freed memory would stay resident for a second, in which a load passes some hundred megabytes through.
    // SAFETY: no other thread runs yet.
    unsafe { mi_option_set_default(PURGE_DELAY, 10) };
    lakelift::main()
}
