"""The graded exercises: one module a lesson, each with a list named EXERCISES."""

import importlib
import pkgutil

from helpers.book.exercises.exercise import Exercise
from helpers.errors import InputError


def lesson_numbers() -> list[str]:
    names = (module.name for module in pkgutil.iter_modules(__path__))
    return [name.removeprefix("lesson_") for name in names if name.startswith("lesson_")]


def exercises_of(lesson: str) -> list[Exercise]:
    return importlib.import_module(f"{__name__}.lesson_{lesson}").EXERCISES


def find_exercise(name: str) -> Exercise:
    lesson = name.partition("-")[0]
    for exercise in exercises_of(lesson) if lesson in lesson_numbers() else []:
        if exercise.name == name:
            return exercise
    raise InputError(f"There is no exercise named {name!r}.")
