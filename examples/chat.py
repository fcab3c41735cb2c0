"""Chats with a pretrained model in the terminal. It needs the `text` extra.

/clear forgets the conversation. Ctrl-C cuts a reply short, and at the prompt it leaves.
"""

import argparse
import sys

import mila as keras


def latest_that_fit(model, system, turns, room):
    """The latest turns, so many that the context has `room` left for the reply. The last always stays."""
    while len(turns) > 1 and len(model.chat_ids(system + turns)) + room > model.context_length:
        turns = turns[2:]
    return turns


def answer(model, messages, **settings):
    pieces = []
    try:
        for piece in model.chat(messages, stream=True, **settings):
            pieces.append(piece)
            print(piece, end="", flush=True)
    except KeyboardInterrupt:
        print(" [interrupted]", end="")
    print("\n")
    return {"role": "assistant", "content": "".join(pieces)}


def converse(model, system, **settings):
    turns, room = [], settings["max_new_tokens"] or model.context_length // 4
    while True:
        line = input("> ").strip()
        if line == "/clear":
            turns = []
        elif line:
            try:
                kept = latest_that_fit(model, system, [*turns, {"role": "user", "content": line}], room)
                reply = answer(model, system + kept, **settings)
            except ValueError as error:
                print(error, file=sys.stderr)
                continue
            if len(kept) <= len(turns):
                print("[The context is full, so the oldest messages are forgotten.]", file=sys.stderr)
            turns = [*kept, reply]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="a name on the Hub, or a folder"
    )
    parser.add_argument("--quantize", choices=["int8", "int4"], help="hold the weights in so many bits")
    parser.add_argument("--system", metavar="TEXT", help="a system prompt")
    parser.add_argument("--temperature", type=float, help="0 is greedy (default: as the checkpoint says)")
    parser.add_argument("--max-new-tokens", type=int, metavar="N", help="the longest reply")
    args = parser.parse_args()
    system = [{"role": "system", "content": args.system}] if args.system else []
    try:
        model = keras.applications.from_pretrained(args.model, quantize=args.quantize)
        if getattr(model, "chat_template", None) is None:
            raise ValueError("it has no chat template. Choose a model that was tuned for chat.")
        print("/clear forgets the conversation. Ctrl-C cuts a reply short, and at the prompt it leaves.")
        converse(model, system, temperature=args.temperature, max_new_tokens=args.max_new_tokens)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot chat with {args.model}: {error}")
    except (EOFError, KeyboardInterrupt):
        print()


if __name__ == "__main__":
    main()
