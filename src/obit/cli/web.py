"""obit web"""

from importlib.util import find_spec

from obit.cli.parser import Arguments, Command, flag
from obit.model.errors import BadInput, ObitError
from obit.model.options import Option, Syntax, parse_text
from obit.model.units import parse_count


def _parse_port(text: str) -> int:
    if (port := parse_count(text)) > 65535:
        raise BadInput(f"{text!r} is not a port; the highest is 65535")
    return port


COMMAND = Command(
    name="web",
    usage=("[OPTIONS]",),
    about="Prints a link, and serves it on 127.0.0.1 until it is interrupted. The link holds a"
    " token: whoever has it can read your jobs' logs and stop them. Prometheus can read /metrics"
    " with the token as a bearer.",
    options={
        "Options": (
            Option("port", Syntax("N", _parse_port), "the port (default any that is free)"),
            flag("open", "open the page in a browser"),
            Option(
                "token_file",
                Syntax("FILE", parse_text),
                "keep the token here, to use it again (default a new one each time)",
            ),
        )
    },
)


def main(arguments: Arguments) -> int:
    if arguments.operands:
        raise BadInput(f"obit web takes only options, not {arguments.operands[0]!r}")
    if missing := [name for name in ("starlette", "uvicorn", "jinja2") if not find_spec(name)]:
        raise ObitError(
            f"obit web needs {', '.join(missing)}; install obit with its web extra, as in"
            " pip install '.[web]'"
        )
    from obit.show.web.server import serve

    options = arguments.options
    serve(options.get("port", 0), options.get("token_file"), "open" in options)
    return 0
