#!/bin/sh
# Compresses a file with gzip, and prints the size as a line of JSON.
# Usage: compress.sh LEVEL FILE
set -eu
bytes=$(gzip "-$1" <"$2" | wc -c)
echo "procpool_tune: {\"bytes\": $bytes}"
