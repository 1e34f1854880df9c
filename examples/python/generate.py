"""Lets the bundled model continue a prompt: python generate.py ["Another prompt"]"""

import sys

import retain

prompt = sys.argv[1] if len(sys.argv) > 1 else "It is a truth universally acknowledged, that"
stream = retain.Stream(retain.Model())

print(prompt, end="")
for piece in stream.generate(prompt, max_tokens=100):
    print(piece, end="", flush=True)
print(f"\n\n[{stream.position} tokens so far, in a state of {stream.nbytes:,} bytes]")
