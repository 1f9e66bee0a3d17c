"""Trying Seckill out: embedded servers, demos, drills and stand-ins. No production process imports its parts."""
