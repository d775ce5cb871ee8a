"""A search for jobs, as SQL.

It reads only names and commands. A job's `expanded` text holds the values of `--env`, so it must never be searched.
"""

import re

from gpuqueue.model.command_line import with_loop_values
from gpuqueue.model.selection import Search

# A phrase in quotes, an option with its value, or a word.
_TERM = re.compile(r""""(?P<phrase>[^"]+)"|(?P<option>--?[A-Za-z][\w.-]*) +(?P<value>[^\s"@#-]\S*)|\S+""")


def real_command(command: str) -> str:
    """With its loop variables filled in, and without quotes. SQL can call it by this name."""
    return with_loop_values(command).replace('"', "").replace("'", "")


def conditions(search: Search) -> list[tuple[str, list[object]]]:
    """A condition on `jobs j` for each term, with its parameters. A job must meet them all."""
    return [
        _condition(term, search.commands_of) for term in _TERM.finditer(search.text.replace("\0", "\ufffd"))
    ]


def _condition(term: re.Match[str], commands_of: int | None) -> tuple[str, list[object]]:
    word = term[0]
    if re.fullmatch(r"#[0-9]{1,15}", word):
        return "j.id = ?", [int(word[1:])]
    if re.fullmatch(r"@[0-9]{1,15}", word):
        return "j.batch = ?", [int(word[1:])]
    if re.fullmatch(r"@.+", word):
        return "j.batch IN (SELECT id FROM batches WHERE name = ? COLLATE NOCASE)", [word[1:]]
    if term["option"]:  # with a space or a `=` between the two
        pattern = f"%{_escaped(term['option'])}_{_escaped(term['value'])}%"
    else:
        pattern = f"%{_escaped(term['phrase'] or word)}%"
    sql = """j.id = ? OR j.name LIKE ? ESCAPE '!'
             OR (j.name IS NULL AND j.batch IN (SELECT id FROM batches WHERE name LIKE ? ESCAPE '!'))
             OR ((? IS NULL OR j.batch IN (SELECT id FROM batches WHERE uid = ?))
                 AND (j.command LIKE ? ESCAPE '!'
                      OR (instr(j.command, '; ') AND instr(j.command, '$')
                          AND real_command(j.command) LIKE ? ESCAPE '!')))"""
    job = int(word) if re.fullmatch(r"[0-9]{1,15}", word) else 0
    return sql, [job, pattern, pattern, commands_of, commands_of, pattern, pattern]


def _escaped(text: str) -> str:
    return re.sub(r"[%_!]", r"!\g<0>", text)
