"""Every CPU-only kernel and process setting. Nothing here changes a result beyond rounding."""
