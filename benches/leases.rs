//! Parses a file of 100,000 leases and one of a million in each format, and fails if a target is missed.
//!
//! Time is the CPU time of this thread, the median of several runs, so that a busy machine changes little.

#![allow(unsafe_code, reason = "the standard library can measure neither CPU time nor the heap")]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    ffi::{c_int, c_long},
    fmt::Write,
    hint::black_box,
    net::Ipv4Addr,
    process::ExitCode,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use bpa_operator::leases::{Format, parse};

const LEASES: u32 = 100_000;
const MIN_MEGABYTES_PER_SECOND: f64 = 150.0;
/// For time and memory, at ten times the size.
const MAX_GROWTH: f64 = 12.0;
const RUNS: usize = 15;

fn main() -> ExitCode {
    always_use_fresh_memory();
    println!(
        "{:<10} {:>7} {:>7} {:>7} {:>8} {:>9} {:>11}",
        "format", "MB", "ms", "MB/s", "heap MB", "time x10", "memory x10"
    );
    let mut code = ExitCode::SUCCESS;
    for format in [Format::Isc, Format::Dnsmasq, Format::Kea, Format::Libvirt] {
        let [mut small, mut large] = [LEASES, LEASES * 10].map(|leases| Case::new(format, leases));
        // In turns, so that both sizes meet the same load, and neither finds its file in the cache.
        for _ in 0..RUNS {
            small.run();
            large.run();
        }
        let megabytes = small.text.len() as f64 / 1e6;
        let speed = megabytes / small.median_seconds();
        let (time_growth, heap_growth) = (large.median_seconds() / small.median_seconds(), large.heap / small.heap);
        let is_met = speed >= MIN_MEGABYTES_PER_SECOND && time_growth <= MAX_GROWTH && heap_growth <= MAX_GROWTH;
        println!(
            "{:<10} {megabytes:>7.1} {:>7.1} {speed:>7.0} {:>8.1} {time_growth:>9.1} {heap_growth:>11.1}{}",
            format.to_string(),
            small.median_seconds() * 1e3,
            small.heap / 1e6,
            if is_met { "" } else { "  MISSED" },
        );
        if !is_met {
            code = ExitCode::FAILURE;
        }
    }
    println!("targets: {MIN_MEGABYTES_PER_SECOND} MB/s or more, and growth of {MAX_GROWTH} or less");
    code
}

struct Case {
    text: String,
    leases: u32,
    seconds: Vec<f64>,
    /// The most bytes allocated at once, beyond the file itself.
    heap: f64,
}

impl Case {
    fn new(format: Format, leases: u32) -> Self {
        Self { text: write_file(format, leases), leases, seconds: Vec::new(), heap: 0.0 }
    }

    fn median_seconds(&mut self) -> f64 {
        self.seconds.sort_by(f64::total_cmp);
        self.seconds[self.seconds.len() / 2]
    }

    fn run(&mut self) {
        let before = IN_USE.load(Relaxed);
        PEAK.store(before, Relaxed);
        let began = cpu_seconds();
        let file = parse(black_box(self.text.as_bytes())).expect("the file is well formed");
        self.seconds.push(cpu_seconds() - began);
        self.heap = (PEAK.load(Relaxed) - before) as f64;
        assert_eq!(file.leases.len(), self.leases as usize);
    }
}

/// As each server writes it, with every address distinct and in no order.
fn write_file(format: Format, leases: u32) -> String {
    let mut text = String::from(match format {
        Format::Kea => {
            "address,hwaddr,client_id,valid_lifetime,expire,subnet_id,fqdn_fwd,fqdn_rev,hostname,state,user_context,pool_id\n"
        }
        Format::Libvirt => "[\n",
        Format::Isc | Format::Dnsmasq => "",
    });
    for number in 0..leases {
        // An odd factor permutes the 2^24 addresses of 10.0.0.0/8.
        let address = Ipv4Addr::from(10 << 24 | number.wrapping_mul(0x9e37_79b1) & 0xff_ffff);
        let [_, high, middle, low] = number.to_be_bytes();
        let mac = format!("52:54:00:{high:02x}:{middle:02x}:{low:02x}");
        let (expiry, time) =
            (4_102_444_800 + u64::from(number), format!("{:02}:{:02}:{:02}", high % 24, middle % 60, low % 60));
        match format {
            Format::Isc => writeln!(
                text,
                "lease {address} {{\n  starts 4 2099/12/31 {time};\n  ends 5 2100/01/01 {time};\n  \
                 cltt 4 2099/12/31 {time};\n  binding state active;\n  next binding state free;\n  \
                 rewind binding state free;\n  hardware ethernet {mac};\n  \
                 uid \"\\001RT\\000\\{high:03o}\\{middle:03o}\\{low:03o}\";\n  client-hostname \"node-{number:06}\";\n}}"
            ),
            Format::Dnsmasq => writeln!(text, "{expiry} {mac} {address} node-{number:06} 01:{mac}"),
            Format::Kea => writeln!(text, "{address},{mac},01:{mac},86400,{expiry},1,0,0,node-{number:06},0,,0"),
            Format::Libvirt => writeln!(
                text,
                "  {{\n    \"ip-address\": \"{address}\",\n    \"mac-address\": \"{mac}\",\n    \
                 \"hostname\": \"node-{number:06}\",\n    \"client-id\": \"01:{mac}\",\n    \
                 \"expiry-time\": {expiry}\n  }}{}",
                if number + 1 < leases { "," } else { "\n]" }
            ),
        }
        .expect("writing to a string cannot fail");
    }
    text
}

/// glibc learns to keep freed blocks of up to 32 MB, so after one run only the large file would pay for its page
/// faults. Holding the threshold at its initial value makes every run cost what a process's first does.
fn always_use_fresh_memory() {
    #[cfg(target_env = "gnu")]
    {
        const M_MMAP_THRESHOLD: c_int = -3;
        unsafe extern "C" {
            safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        }
        assert_eq!(mallopt(M_MMAP_THRESHOLD, 128 << 10), 1);
    }
}

fn cpu_seconds() -> f64 {
    const CLOCK_THREAD_CPUTIME_ID: c_int = if cfg!(target_os = "macos") { 16 } else { 3 };
    unsafe extern "C" {
        fn clock_gettime(clock: c_int, time: *mut [c_long; 2]) -> c_int;
    }
    let mut time = [0; 2];
    // SAFETY: a timespec is two longs.
    assert_eq!(unsafe { clock_gettime(CLOCK_THREAD_CPUTIME_ID, &mut time) }, 0);
    time[0] as f64 + time[1] as f64 / 1e9
}

static IN_USE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

impl Counting {
    fn resize(from: usize, to: usize) {
        IN_USE.fetch_sub(from, Relaxed);
        PEAK.fetch_max(IN_USE.fetch_add(to, Relaxed) + to, Relaxed);
    }
}

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        Self::resize(0, layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, allocation: *mut u8, layout: Layout) {
        Self::resize(layout.size(), 0);
        unsafe { System.dealloc(allocation, layout) }
    }

    unsafe fn realloc(&self, allocation: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        Self::resize(layout.size(), size);
        unsafe { System.realloc(allocation, layout, size) }
    }
}
