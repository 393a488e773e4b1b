"""From a config to a finished run. Config objects go no further down than this package."""
