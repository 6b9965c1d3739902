#!/usr/bin/env bash
# Prints the notes that these configurations read, for `memshift memory import -`.
for ((id = 0; id < 10000; id++)); do
  printf '{"user": "load", "id": "%d", "text": "Order %d left depot%d on Monday, by van."}\n' \
    "$id" "$id" $((id % 100))
done
