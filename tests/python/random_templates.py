"""Random templates and messages. Most expressions have the type that their place needs, and some
do not, so that errors are compared too."""

import random
import re

# A word in capitals stands for one of its rules.
RULES = {
    "ANY": ["STR", "INT", "REAL", "BOOL", "LIST", "DICT", "MISSING", "none", "(ANY, ANY)", "(ANY,)",
            "VAR", "(ANY or ANY)", "(ANY and ANY)", "(ANY if BOOL else ANY)", "(ANY if BOOL)",
            "LIST[INT]", "DICT[KEY]", "DICT.get(KEY)", "DICT.get(KEY, ANY)", "SEQ|first",
            "LIST|last", "ANY|default(ANY)", "ANY|d(ANY, true)", "STRS|max", "INTS|min", "ns.v"],
    "MISSING": ["missing", "messages[0].missing", "messages[99]", "none.x", "messages[0].update"],
    "VAR": ["a", "b", "eos_token"],
    "KEY": ["'role'", "'content'", "'k'", "'type'", "1", "true", "1.0", "none"],
    "STR": ["TEXT", "CONTENT", "messages[0].role", "bos_token", "(STR + STR)", "(ANY ~ ANY)",
            "(STR * SMALL)", "(STR)[SLICE]", "(STR).STRIP()", "(STR).STRIP(TEXT)", "(STR).CASE()",
            "(STR)|CASE", "(STR).replace(TEXT, TEXT)", "(STR)|replace(TEXT, ANY, SMALL)",
            "(ANY)|trim", "(STR)|trim(TEXT)", "(ANY)|string", "(ANY)|tojson", "(ANY)|tojson(JSON)",
            "SEQ|join(TEXT)", "messages|join(attribute=KEY)", "(TEXT).join(STRS)", "(STR)|reverse",
            "(STR)|indent(SMALL, BOOL, BOOL)", "(STR).removeprefix(TEXT)", "(STR)[INT]|string",
            "(STR).removesuffix(TEXT)", "(STR + (STR)|safe ~ '')", "((STR)|e + STR)|replace(1, 2)",
            "twice(STR)", "twice(y=ANY)"],
    "CONTENT": ["messages[0].content", "messages[-1]['content']", "messages.1.content"],
    "TEXT": ["''", "' '", "'a'", "'\\n'", "'ab'", "\"it's\"", "'é'", "'\\u20ac\\x41\\101\\q'",
             "' a B\\t'", "'\\\\\"'", "'x' 'y'", "'</think>'", "'}}'", "'日本\n'"],
    "STRIP": ["strip", "lstrip", "rstrip"],
    "CASE": ["lower", "upper", "title", "capitalize"],
    "JSON": ["indent=SMALL", "true", "sort_keys=true", "separators=(',', ':')", "indent='\\t'"],
    "SLICE": ["INT:", ":INT", "INT:INT", "::STEP", "INT:INT:STEP", "INT::STEP", ":INT:STEP", ":"],
    "STEP": ["-1", "2", "-2", "1", "3", "none", "-99"],
    "SMALL": ["0", "1", "2", "3", "-1"],
    "INT": ["SMALL", "7", "-4", "0x1_f", "(INT + INT)", "(INT - INT * INT)", "(INT // INT)",
            "(INT % INT)", "(INT)|abs ** 2", "-(INT)", "(STR)|length", "LIST|count", "DICT|length",
            "(STR).find(TEXT)", "(STR).count(TEXT)", "INTS|sum", "(REAL)|int", "' 42'|int",
            "(BOOL + 1)"],
    "REAL": ["0.5", "1e16", "1.5e-5", "0.0001", "123456789012345.6", "(INT / 7)", "(REAL * REAL)",
             "(REAL + INT)", "(REAL // 0.3)", "(INT % 1.5)", "-(REAL)", "2 ** -2"],
    "BOOL": ["true", "False", "add_generation_prompt", "(not ANY)", "(ANY == ANY)", "(ANY != ANY)",
             "(INT ORDER INT ORDER REAL)", "(STR ORDER STR)", "(INTS ORDER INTS)", "(STR in STR)",
             "(ANY not in SEQ)", "(KEY in DICT)", "((ANY) is KIND)", "((ANY) is not KIND)",
             "(SEQ is KIND)", "((INT) is odd)", "((INT) is divisibleby 3)", "((ANY) is eq(ANY))",
             "(BOOL or BOOL and not BOOL)", "(STR).startswith(TEXT)", "((ANY) is sameas true)",
             "(STR).endswith((TEXT, TEXT))", "(true if SEQ else false)"],
    "ORDER": ["<", "<=", ">", ">="],
    "KIND": ["defined", "undefined", "none", "string", "mapping", "iterable", "sequence", "number",
             "integer", "float", "boolean", "true", "false", "callable"],
    "INTS": ["[]", "[3, 1, 2]", "[INT, INT,]", "(range(INT % 9)|list)",
             "(range(SMALL, 5, STEP)|list)", "(STRS|map('length')|list)"],
    "STRS": ["['b', 'A', 'a']", "[STR, STR]", "(STR).split()", "(STR).split(TEXT)",
             "(STR).split(none, SMALL)", "(STR).split('a', maxsplit=1)", "(STR).splitlines()",
             "((STR)|list)", "(messages|map(attribute='role')|list)", "(STRS|sort)",
             "(STRS|sort(true, BOOL))"],
    "LIST": ["INTS", "STRS", "messages", "[ANY, ANY]", "(LIST + LIST)", "LIST[SLICE]", "(SEQ|list)",
             "(LIST * SMALL)", "(DICT|dictsort)", "(messages|sort(attribute='role,content'))"],
    "SEQ": ["LIST", "MISSING", "DICT", "DICT.items()", "DICT.keys()", "DICT.values()", "DICT|items",
            "SEQ|reverse", "SEQ|select", "SEQ|reject('KIND')", "STRS|unique", "SEQ|map('string')",
            "INTS|select('ORDER', INT)", "STRS|map('replace', TEXT, TEXT)",
            "messages|selectattr('role', 'equalto', 'user')", "messages|rejectattr('extra')",
            "messages|rejectattr('role', 'in', ['system', 'tool'])",
            "messages|map(attribute='extra.k', default=ANY)"],
    "DICT": ["{}", "messages[0]", "(messages|last)", "{KEY: ANY, KEY: ANY}", "dict(k=ANY)"],
    "EXPRESSION": ["{{ ANY }}"],
    "BODY": ["DATA", "SAY", "SAY BODY", "STATEMENT BODY", "BODY STATEMENT"],
    "SAY": ["{{SIGN ANY TRIM}}", "{{ [a, b, eos_token, ns.v] }}"],
    "STATEMENT": [
        "<% set VAR = ANY %>", "<% set a, b = ANY, ANY %>", "<% set ns.v = ANY %>",
        "<% set VAR %>BODY<% endset %>", "<% set ns.v | trim | upper %>BODY<% endset %>",
        "<% if ANY %>BODY<% endif %>",
        "<% if BOOL %>BODY<% elif ANY %>BODY<% else %>BODY<% endif %>",
        "<% for VAR in SEQ %>ROUND<% endfor %>",
        "<% for VAR in SEQ if BOOL %>ROUND<% else %>BODY<% endfor %>",
        "<% for a, b in DICT|items %>ROUND<% endfor %>",
        "<% for a in range(5) if a != ns.v %>ROUND<% set ns.v = a + 1 %><% endfor %>",
        "<% macro m(a, b=ANY) %>BODY<% endmacro %>{{ m(ANY) }}BODY{{ m(b=ANY) }}",
        "<% with VAR = ANY %>BODY<% endwith %>", "<% filter trim %>BODY<% endfilter %>",
        "<% generation %>BODY<% endgeneration %>", "DATA{#SIGN {{ note SIGN#}DATA",
        "DATA{%SIGN raw TRIM%}DATA{{ a }}DATA<% endraw %>"],
    "ROUND": ["BODY", "{{ loop.COUNTER }}", "{{ loop.COUNTER }}ROUND",
              "{{ loop.cycle(1, 2) }}ROUND", "ROUND<% if BOOL %><% break %><% endif %>BODY",
              "<% if loop.first %><% continue %><% endif %>ROUND"],
    "COUNTER": ["index", "index0", "revindex", "revindex0", "first", "last", "length", "previtem",
                "nextitem", "depth"],
    "DATA": ["", "", "x", " ", "\n", "  \n\t ", "\r\n", "y\r", "\n\n", " z ", "\n\u00a0", "\f"],
    "SIGN": ["", "", "", "-", "+"],
    "TRIM": ["", "", "-"],
}  # fmt: skip
SYMBOL = "|".join(sorted(RULES, key=len, reverse=True))
TYPES = ["STR", "INT", "REAL", "BOOL", "LIST", "DICT"]
PRELUDE = "{% set ns = namespace(v=0) %}{% macro twice(x, y=x) %}{{ x }}{{ y }}{% endmacro %}"
PIECES = [" ", "\n", "\t", "\r\n", "a", "ab", "B", "é", "日本", "😀", "'", '"', "\\", "<&>", "\x00",
          "\x1c", "\x7f", "\x85", "\u00a0", "\u2028", "\u200b", "\u3000", "ΟΔΟΣ", "İ", "-",
          "e\u0301", "</think>", "{{ 1 }}"]  # fmt: skip


def expand(rng: random.Random, symbol: str, depth: int) -> str:
    if symbol in TYPES and depth > 0 and rng.random() < 0.03:
        return f"({expand(rng, 'ANY', depth - 1)})"
    rules = RULES[symbol]
    if depth <= 0 and any(re.search(SYMBOL, rule) for rule in rules):
        rules = rules[:2]  # These lead to an end soonest.
    rule = rng.choice(rules).replace("<%", "DATA{%SIGN").replace("%>", "SIGN%}DATA")
    return re.sub(SYMBOL, lambda found: expand(rng, found[0], depth - 1), rule)


def random_text(rng: random.Random) -> str:
    return "".join(rng.choices(PIECES, k=rng.randrange(9)))


def random_messages(rng: random.Random) -> list[dict]:
    messages = []
    for role in rng.choices(["system", "user", "assistant", "tool"], k=rng.randint(2, 4)):
        members = [("role", role), ("content", random_text(rng))]
        extra = {"k": [rng.uniform(-9, 9) * 10 ** rng.randint(-9, 20), None, True, -3], "é": {}}
        optional = [("extra", extra), ("type", None), ("reasoning", "why"), ("thinking", "so")]
        members += rng.sample(optional, rng.randrange(3))
        rng.shuffle(members)
        messages.append(dict(members))
    return messages
