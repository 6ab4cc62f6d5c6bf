"""What is seen of calls for which Python raises no audit event, and of what the user's own code asks for."""

import pyarrow as pa
import pyarrow.parquet as pq

from branchwork.reads.mentions import variables_in
from support.reading import PYTHON, install, write


def test_what_a_native_reader_is_given_counts_and_it_pickles_as_before(project):
    write(project.outside, {"a.csv": "v\n1\n", "unread.csv": ""})
    (project.outside / "parts").mkdir()
    pq.write_table(pa.table({"v": [1]}), project.outside / "parts/1.parquet")
    code = """
        import os, pickle, sys, pyarrow.csv, pyarrow.parquet
        table = pyarrow.csv.read_csv(sys.argv[1][1:] + '/a.csv')
        pyarrow.parquet.ParquetDataset(sys.argv[1][1:] + '/parts').read()
        pyarrow.csv.write_csv(table, own := sys.argv[1][1:] + '/own.csv'), pyarrow.csv.read_csv(own)
        for each in (pyarrow.csv.read_csv, pyarrow.parquet.ParquetDataset, os.path.exists):
            assert pickle.loads(pickle.dumps(each)) is each and b'branchwork' not in pickle.dumps(each)
    """
    project.write({"run.py": code})
    reads = project.command(PYTHON, "run.py", f"@{project.outside}")
    outside = {
        f"{project.outside}/{name}" for name in ("a.csv", "parts/1.parquet", "parts/*.parquet (names)")
    }
    assert reads.files.keys() == {"run.py", *outside}


def test_only_the_variables_count_that_own_code_reads_and_that_could_change_a_score(project):
    install(project.outside / "site-packages", "lib", "import os; os.getenv('OF_A_LIBRARY')")
    names = ("DROPOUT", "OF_A_LIBRARY", "UNREAD", "OWN", "FROM_THE_SHELL", "EPOCHS", "WANDB_MODE", "DEPTH")
    project.variables |= dict.fromkeys(names, "1") | {"MY_API_KEY": "madeup1234567890abcd"}
    project.variables["PYTHONPATH"] = str(project.outside / "site-packages")
    code = """
        import os, lib
        dict(os.environ), os.environ.copy(), {**os.environ}, [os.environ[name] for name in os.environ]
        os.environ['OWN'] = '1'
        for name in 'DROPOUT UNSET OWN FROM_THE_SHELL WANDB_MODE HOME RANK MY_API_KEY HF_TOKEN'.split():
            os.getenv(name)
        open('c.yaml').read()
    """
    shell = f"export FROM_THE_SHELL=2\n{PYTHON} run.py ${{EPOCHS:-3}} $FROM_THE_SHELL"
    project.write({"run.py": code, "run.sh": shell, "c.yaml": "depth: ${oc.env:DEPTH}"})
    assert project.command("sh", "run.sh").variables.keys() == {"DROPOUT", "UNSET", "EPOCHS", "DEPTH"}


def test_a_text_reads_the_variables_that_it_has_not_set_before():
    text = 'A=1; B=${B:-2}; [ -z "$C" ] && C=3; echo $A $B $C; process.env.D; Sys.getenv("E")'
    assert variables_in(text) == ("B", "C", "D", "E")


def test_an_optional_file_counts_by_being_there_but_not_a_marker_or_an_output(project):
    code = """
        import glob, os, pathlib
        os.path.exists('local.yaml'), pathlib.Path('extra.csv').is_file(), glob.glob('data/*.csv')
        os.path.exists('last.pt'), os.path.isfile('crash')
        if not os.path.exists('done.txt'): open('done.txt', 'w').close()
        try: import local_settings
        except ImportError: pass
    """
    project.write({"run.py": code, "extra.csv": "1", "crash": "", "data/a.csv": ""})
    reads = project.command(PYTHON, "run.py")
    project.write({"extra.csv": "2", "last.pt": "", "data/a.csv": "2"})
    (project.folder / "crash").unlink()
    assert (project.changes(reads), reads.outputs) == ([], ("done.txt",))
    project.write({"local.yaml": "", "local_settings.py": "", "data/b.csv": ""})
    (project.folder / "extra.csv").unlink()
    changed = ["data/*.csv (names)", "extra.csv (exists)", "local.yaml", "local_settings.py"]
    assert project.changes(reads) == changed


def test_hidden_files_of_the_home_count_if_own_code_has_chosen_them(project, monkeypatch):
    library = (
        "import os\ndef load(path): open(path).read(), open(os.path.expanduser('~/.cache/lib/a')).read()"
    )
    install(project.outside / "site-packages", "lib", library)
    home, chosen = project.outside / "home", (".mine/a.csv", ".cache/mine/b.csv")
    write(home, dict.fromkeys((*chosen, ".cache/lib/a", ".aws/config"), "1"))
    project.variables |= {"HOME": str(home), "PYTHONPATH": str(project.outside / "site-packages")}
    code = """
        import lib, pathlib
        home = pathlib.Path.home()
        (home / '.mine/a.csv').read_text(), (home / '.aws/config').read_text()
        lib.load(home / '.cache/mine/b.csv')
    """
    project.write({"run.py": code})
    monkeypatch.setenv("HOME", str(home))
    reads = project.command(PYTHON, "run.py")
    assert reads.files.keys() == {"run.py", *(str(home / name) for name in chosen)}


def test_a_readme_is_no_part_of_a_folder_of_inputs(project):
    project.write({"data/a.md": "1"})
    reads = project.command("true", "data")
    project.write({"data/README.md": "notes"})
    assert project.changes(reads) == []
    project.write({"data/a.md": "2"})
    assert project.changes(reads) == ["data/"]
