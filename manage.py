#!/usr/bin/env python3
"""The `seckill` command, for a checkout."""

from seckill_project.cli import main

if __name__ == "__main__":
    main()
