-- The jobs on which the first release's recipes are compared. That release runs this file too, from
-- scripts/oracle/release-1, so it requires nothing.
local SMALL = " --layers 1 --heads 2 --d_model 16"
local TEXT = " --data text.txt --seq_len 16"

return {
  common = " --dtype f32 --device cpu --threads 1 --log_every 1 --max_steps 4",
  { name = "gpt2", flags = "--dropout 0.1 --sample_tokens 4" .. TEXT .. SMALL },
  {
    name = "gpt2_original",
    recipe = "gpt2",
    flags = "--data_path text.txt --tokenizer byte --N 1 --head 2 --d_model 16 --batch_size 16 "
      .. "--attention_type sliding-window --validation_step_while_training --sample_tokens 2",
  },
  {
    name = "gpt2_tuned",
    recipe = "gpt2",
    flags = "--model gpt2 --data text.txt --sample_tokens 0",
  },
  {
    name = "gpt2_lora",
    recipe = "gpt2",
    flags = "--model gpt2 --data text.txt --lora 2 --sample_tokens 0",
  },
  { name = "gpt2_trainer", flags = "--grad_accum 2" .. TEXT .. SMALL },
  { name = "t5", flags = "--data pairs.tsv --tokenizer byte --batch_size 4" .. SMALL },
  { name = "t5_finetune", flags = "--model t5 --data pairs.tsv --lr 0.01" },
  { name = "cot", flags = "--file task --folder LIS --chain --batch_size 4 --lr 0.01" .. SMALL },
}
