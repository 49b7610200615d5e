"""The release number. setup.py reads this file without importing the package."""

VERSION = "0.2.0"
