# Does Piper's LJSpeech voice reveal the recordings that it was trained on? See docs/worked-case.md.
output: runs/ljspeech
target: {name: piper, model: en_US-ljspeech-medium}
references: [{name: piper, model: en_US-john-medium}]
data: {members: members.csv, nonmembers: nonmembers.csv}
attacks: [{extractor: whisper}]
