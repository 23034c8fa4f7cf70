import neatctl as neat


def test_the_stub_imports_each_name_from_the_module_that_defines_it():
    assert {name: getattr(neat, name).__module__ for name in neat.__all__} == neat._MODULES
