"""`obit completion`: scripts for bash, zsh and fish, made from the tables that parse commands."""

import shlex
from collections.abc import Iterator

from obit.cli.main import COMMANDS, load
from obit.cli.parser import Arguments, Command
from obit.model.errors import BadInput
from obit.model.options import Option

COMMAND = Command(
    name="completion",
    usage=("bash|zsh|fish",),
    about="bash: obit completion bash > ~/.local/share/bash-completion/completions/obit\n\n"
    "zsh: obit completion zsh > _obit, in a folder on $fpath\n\n"
    "fish: obit completion fish > ~/.config/fish/completions/obit.fish",
)
_SIGNALS = ["TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "KILL"]
_PATHS = ("FILE", "DIR", "CMD")


def main(arguments: Arguments) -> int:
    writers = {"bash": _bash, "zsh": _zsh, "fish": _fish}
    if len(arguments.operands) != 1 or arguments.operands[0] not in writers:
        raise BadInput("say which shell: obit completion bash, zsh or fish")
    print("\n".join(writers[arguments.operands[0]]([load(name).COMMAND for name in COMMANDS])))
    return 0


def _options(command: Command) -> list[Option]:
    return [option for group in command.options.values() for option in group]


def _choices(value: str) -> list[str]:
    """The words of a value such as `stop|wait|fail`."""
    words = value.split("|")
    if len(words) > 1 and all(word.isalpha() and word.islower() for word in words):
        return words
    return _SIGNALS if value == "SIG" else []


def _verbs(command: Command) -> list[str]:
    return [word for form in command.usage if form for word in _choices(form.split()[0])]


def _bash(commands: list[Command]) -> Iterator[str]:
    yield """_obit() {
    local word=${COMP_WORDS[COMP_CWORD]} last=${COMP_WORDS[COMP_CWORD-1]} words= at
    for ((at = 2; at < COMP_CWORD; at++)); do
        [[ ${COMP_WORDS[at]} == -- ]] || continue
        ((at + 1 == COMP_CWORD)) && mapfile -t COMPREPLY < <(compgen -c -- "$word")
        return
    done
    case $COMP_CWORD:${COMP_WORDS[1]}:$last:$word in"""
    yield f"    1:*) words='{' '.join(COMMANDS)}' ;;"
    for command in commands:
        for option in filter(lambda option: option.syntax.placeholder, _options(command)):
            pattern = f"*:{command.name}:{option.spelling}:*"
            yield f"    {pattern}) words='{' '.join(_choices(option.syntax.placeholder))}' ;;"
        names = " ".join(["--help", *(option.spelling for option in _options(command))])
        yield f"    *:{command.name}:*:-*) words='{names}' ;;"
        if verbs := _verbs(command):
            yield f"    2:{command.name}:*) words='{' '.join(verbs)}' ;;"
    yield """    esac
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}
complete -o default -F _obit obit"""


def _zsh(commands: list[Command]) -> Iterator[str]:
    described = " ".join(shlex.quote(f"{name}:{summary}") for name, summary in COMMANDS.items())
    yield f"""#compdef obit
_obit() {{
    local -a verbs=({described})
    if ((CURRENT == 2)); then
        _describe command verbs
        return
    fi
    shift words
    ((CURRENT--))
    case $words[1] in"""
    for command in commands:
        specs = []
        for option in _options(command):
            help = option.help.replace("[", "\\[").replace("]", "\\]")
            choices = _choices(option.syntax.placeholder)
            action = f"({' '.join(choices)})" if choices else " "
            value = (
                f": :{'_files' if option.syntax.placeholder in _PATHS else action}"
                if option.syntax.placeholder
                else ""
            )
            specs.append(f"{option.spelling}[{help}]{value}")
        verbs = _verbs(command)
        operands = f"1: :({' '.join(verbs)})" if verbs else "*: :_files"
        specs.append("*:: :_normal" if command.wraps else operands)
        yield f"    {command.name}) _arguments -S : {shlex.join(specs)} ;;"
    yield """    esac
}
if [[ $funcstack[1] == _obit ]]; then _obit "$@"; else compdef _obit obit; fi"""


def _fish(commands: list[Command]) -> Iterator[str]:
    for command in commands:
        summary = shlex.quote(COMMANDS[command.name])
        yield f"complete -c obit -f -n __fish_use_subcommand -a {command.name} -d {summary}"
        within = f"complete -c obit -n '__fish_seen_subcommand_from {command.name}'"
        if verbs := _verbs(command):
            yield f"{within} -f -a '{' '.join(verbs)}'"
        for option in _options(command):
            value = (
                f" -x -a '{' '.join(_choices(option.syntax.placeholder))}'"
                if option.syntax.placeholder
                else ""
            )
            value = " -r" if option.syntax.placeholder in _PATHS else value
            yield f"{within} -l {option.spelling[2:]}{value} -d {shlex.quote(option.help)}"
