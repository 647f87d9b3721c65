//! What this process has used.

use rustix::time::{ClockId, clock_gettime};

/// On all its threads, in user and system mode.
pub(crate) fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The most that has been resident. Only Linux says, so elsewhere it is not a number.
pub(crate) fn peak_megabytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    kibibytes.and_then(|text| text.parse().ok()).unwrap_or(f64::NAN) * 1024.0 / 1e6
}
