"""The state of a running sale, told to people (dashboard, `status`, alerts) and to machines (metrics, probes)."""
