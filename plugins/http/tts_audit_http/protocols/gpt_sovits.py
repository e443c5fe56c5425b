"""GPT-SoVITS's `api_v2.py`."""

from tts_audit import Audio, InputError, Prompt
from tts_audit_http.protocols.shared_directory import SharedDirectoryProtocol

LANGUAGES = ("en", "ja", "ko", "yue", "zh")
NO_TEXT_SPLITTING = {"text_split_method": "cut0", "fragment_interval": 0}
"""By default the server splits the text at punctuation and appends silence to each fragment."""


class GptSovits(SharedDirectoryProtocol):
    name = "gpt-sovits"
    route = "/tts"
    seeded = True
    shortest_clip = 3
    longest_clip = 10
    caveat = (
        "GPT-SoVITS's server uses the weights that were last set on it, by any caller. "
        "The audit can't identify those weights."
    )

    async def request_audio(self, prompt: Prompt, clip_path: str, seed: int) -> Audio:
        if (language := prompt.language.partition("-")[0]) not in LANGUAGES:
            raise InputError(
                f"data.language: GPT-SoVITS supports {', '.join(LANGUAGES)} only",
                "unsupported_language",
            )
        fields = {
            **NO_TEXT_SPLITTING,
            "text_lang": language,
            "prompt_lang": language,
            **self.endpoint.extra,
            "text": prompt.text,
            "ref_audio_path": clip_path,
            "prompt_text": prompt.reference_text,
            "seed": seed,
            "media_type": "wav",
            "streaming_mode": False,
        }
        response = await self.connection.send("POST", self.route, json=fields)
        return self.decode(response.content)
