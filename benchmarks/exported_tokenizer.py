"""The share of lines on which `AutoTokenizer`, from `export-tokenizer`, gives a cache's ids.

    python benchmarks/exported_tokenizer.py CORPUS...

For each corpus, models are trained on it, and then all of its lines are compared.
"""

import argparse
from pathlib import Path

from harness import albert_model, albert_prep, measure, scratch
from transformers import AutoTokenizer

import albert_prep as library

MODELS = {
    "trained": {},
    "trained, cased, with byte fallback": {
        "byte_fallback": True,
        "do_lower_case": False,
        "keep_accents": True,
    },
}


def agreement(lines: list[str], model: Path | str, work: Path) -> float:
    # Without `force`, the job stops if much of the text is unknown to an English model.
    cache = library.TokenCache.build_or_load(
        work / "cache", documents=lines, key="lines", spm_model_file=model, force=True
    )
    measure(albert_prep("export-tokenizer", work / "cache", f"--output_dir={work / 'hf'}"))
    theirs, same = AutoTokenizer.from_pretrained(work / "hf"), 0
    for start in range(0, len(lines), 10_000):
        part = slice(start, start + 10_000)
        rows = theirs(lines[part], add_special_tokens=False)["input_ids"]
        same += sum(ids.tolist() == row for ids, row in zip(cache[part], rows, strict=True))
    return same / len(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, nargs="+")
    parser.add_argument("--vocab_size", type=int, default=30_000)
    corpora, size = vars(parser.parse_args()).values()
    for corpus in corpora:
        lines = [line for line in corpus.read_text("utf-8").split("\n") if line.strip()]
        for name, flags in [*MODELS.items(), ("ALBERT's", None)]:
            with scratch() as folder:
                work = Path(folder)
                if flags is not None:
                    library.train_tokenizer(
                        input_file=corpus, output_dir=work, vocab_size=size, sample_mb=5, **flags
                    )
                share = agreement(lines, albert_model() if flags is None else work, work)
                print(f"{corpus.name}, {name}: {share:.3%} of {len(lines):,} lines", flush=True)


if __name__ == "__main__":
    main()
