# BERT's recipe: WordPiece, next-sentence prediction, and masks on single pieces.
# Add --input_file and --output_dir.
vocab_file: hf://google-bert/bert-base-uncased
do_lower_case: true
objective: nsp
max_seq_length: 128
max_predictions_per_seq: 20
do_whole_word_mask: false
ngram: 1
dupe_factor: 10
