"""An agent with a memory. Type "Remember: ..." to store a note, or ask a question."""

import argparse
import sys

import memshift

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--server", default="127.0.0.1:7470")
parser.add_argument("--worker", default="127.0.0.1:7480")
parser.add_argument("--user", default="example")
flags = parser.parse_args()

with memshift.Client(flags.server, worker=flags.worker) as client:
    for line in filter(None, map(str.strip, sys.stdin)):
        word, _, fact = line.partition(":")
        if word.lower() == "remember" and fact:
            client.put(fact.strip() + "\n", user=flags.user)
            print("Noted.")
            continue
        notes = [memshift.memory_part(hit.memory) for hit in client.search(line, user=flags.user)]
        message = {"role": "user", "content": [*notes, memshift.text_part(line)]}
        for chunk in client.chat_stream([message], user=flags.user, temperature=0, max_tokens=100):
            print(chunk["choices"][0]["delta"].get("content", ""), end="", flush=True)
        print()
