"""Rewords a message for someone in a browser, who has no flags, commands or headers to hand."""

import re

_REWORDED = {
    r" \((?:--[^()]*|HPO_CONFIG|`hpo [^()]*)\)": "",
    r", as with --column \S+NAME": "",
    r" ?`hpo [a-z ]+` lists them\.": "",
    r"Send `Authorization: Bearer TOKEN`, or set HPO_TOKEN": "Log in",
    r",? with PUT /v1/datasets/NAME": " on the page Datasets",
    r", by `hpo [a-z ]+` or PATCH": "",
    r"Change it with PATCH or `hpo schedule add`": "Edit it on its page",
    r"add --accept-changes": "press Accept the changes",
    r"accept it with --force": "press Search anyway",
    r"run `hpo params \S+`": "see the study's page",
    r"Run `hpo resume \S+`": "Resume the study",
    r"run `hpo retrain`": "retrain it",
    r"Run `hpo doctor`, or use": "Use",
    r"`hpo serve` or `hpo run`": "a service",
}


def for_a_page(message: str) -> str:
    for pattern, words in _REWORDED.items():
        message = re.sub(pattern, words, message)
    return message
