"""The operator's side: admin, monitoring, audit, timeline, import, export and replay."""
