//! mimalloc, but for very large blocks. It copies those to grow them and keeps them for a while
//! after they are freed, which would count against a cap on memory. The system's allocator does neither.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_int, c_long};

use mimalloc::MiMalloc;

/// From this size on, glibc always gives a block pages of its own.
const LARGE_BYTES: usize = 32 << 20;

/// `mi_option_purge_delay` of mimalloc.h, which the crate does not export.
const PURGE_DELAY: c_int = 15;
const PURGE_DELAY_MILLISECONDS: c_long = 50;

unsafe extern "C" {
    fn mi_option_set_default(option: c_int, value: c_long);
}

/// Has freed pages go back to the system soon. mimalloc would keep them for a second, and a load's
/// next step would take its own on top of them. Call this before any thread starts.
pub fn return_pages_soon() {
    // SAFETY: it stores a number, which no other thread reads yet.
    unsafe { mi_option_set_default(PURGE_DELAY, PURGE_DELAY_MILLISECONDS) }
}

pub struct Allocator;

fn is_large(bytes: usize) -> bool {
    bytes >= LARGE_BYTES
}

// SAFETY: a block's size alone says which allocator has it, so each gets back only its own blocks.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { if is_large(layout.size()) { System.alloc(layout) } else { MiMalloc.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { if is_large(layout.size()) { System.alloc_zeroed(layout) } else { MiMalloc.alloc_zeroed(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { if is_large(layout.size()) { System.dealloc(block, layout) } else { MiMalloc.dealloc(block, layout) } }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        match (is_large(layout.size()), is_large(size)) {
            (true, true) => unsafe { System.realloc(block, layout, size) },
            (false, false) => unsafe { MiMalloc.realloc(block, layout, size) },
            _ => unsafe {
                let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                    self.dealloc(block, layout);
                }
                moved
            },
        }
    }
}
