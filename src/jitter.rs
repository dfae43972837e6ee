//! Keeps retries that began together from staying together.

use std::time::Duration;

/// Between half of the delay and all of it.
pub fn jittered(delay: Duration) -> Duration {
    delay.mul_f64(0.5 + fastrand::f64() / 2.0)
}
