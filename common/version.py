"""Seckill's version. The package's metadata reads it from here."""

VERSION = "0.4.0"
