"""Checks that the installed Optuna has the tables that we know how to write."""

import optuna
from sqlalchemy import MetaData

from trials.errors import InputError

_COLUMNS = {
    "studies": "study_id study_name",
    "study_directions": "study_direction_id study_id direction objective",
    "study_system_attributes": "study_system_attribute_id study_id key value_json",
    "trials": "trial_id study_id number state datetime_start datetime_complete",
    "trial_params": "param_id trial_id param_name param_value distribution_json",
    "trial_values": "trial_value_id trial_id objective value value_type",
    "trial_intermediate_values": (
        "trial_intermediate_value_id trial_id step intermediate_value intermediate_value_type"
    ),
    "trial_system_attributes": "trial_system_attribute_id trial_id key value_json",
    "trial_user_attributes": "trial_user_attribute_id trial_id key value_json",
}


def checked_schema() -> MetaData:
    try:
        from optuna.storages._rdb.models import BaseModel

        found: MetaData = BaseModel.metadata
    except ImportError:
        found = MetaData()
    for name, columns in _COLUMNS.items():
        own = {each.name for each in found.tables[name].c} if name in found.tables else set()
        if differing := sorted(own ^ set(columns.split())):
            raise InputError(
                f"Optuna {optuna.__version__} stores studies in a way that this release does not "
                f"know: its table {name} differs in {', '.join(differing)}. Run "
                "`pip install 'optuna==5.1.*'`, or get a later release of rainbow-hpo."
            )
    return found
