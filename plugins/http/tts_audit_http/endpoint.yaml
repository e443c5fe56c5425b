# Was this speaker, or one of these recordings, used to train the model behind a URL?
#
# Before you run it:
# - Every clip and transcript named below is UPLOADED to the server, that is, to the party under
#   suspicion, who can keep it. Use only clips that you have the right to send there.
#   With `voice`, or with the protocol piper, only the transcripts are sent.
# - "Not flagged" never means "not used".
# - Audit only a model that you own or are allowed to test.
#
# `tts-audit check audit.yaml` validates the config and counts the queries, and sends nothing.
# `tts-audit run audit.yaml` runs the audit, or resumes it. Paths are relative to this file.

output: runs/endpoint
seed: 0

target:
  name: http
  protocol: openai               # or piper, cosyvoice, fish, gradio, xtts, gpt-sovits, elevenlabs
  url: "http://127.0.0.1:8091"
  # voice: anna                  # for a server that takes a voice's name instead of a clip
  max_queries: 2000              # a hard limit per run, retries included
  # key_env: TTS_API_KEY         # the NAME of the environment variable that holds the key
  # queries_per_minute: 60
  # model_version: march         # identifies the weights; change it with them. Without it, a
                                 # server that ignores seeds is queried from the start in every run

data:
  # The recordings that you think were used: a directory of audio files, or a CSV with the columns
  # audio, text and speaker.
  suspects: suspects
  # Recordings that can't have been used, made in the same way as the suspects.
  # - To test a speaker: at least 19 other speakers.
  # - To test single recordings: new ones of the same person, on the same equipment.
  nonmembers: nonmembers
  # language: en

# With no `attacks`, the strongest attack that these inputs allow is used. Without a GPU, this is
# the same attack on much smaller features:
# attacks: [{level: [record, speaker], extractor: whisper}]
