"""What the commands and the API can do, written once for both."""
