# ALBERT's published recipe, with the published vocabulary. Add --input_file and --output_dir.
spm_model_file: hf://albert/albert-base-v2
do_lower_case: true
objective: sop
max_seq_length: 512
short_seq_prob: 0.1
masked_lm_prob: 0.15
# The published value, and the trainer's default. It masks only 3.9% of a full record, and the
# run warns of that. For the full 15%, give 77 here and to the trainer.
max_predictions_per_seq: 20
do_whole_word_mask: true
ngram: 3
favor_shorter_ngram: true
dupe_factor: 40
