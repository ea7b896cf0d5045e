"""piper's diacritiser marks the vowels of 60 characters of Arabic: diacritise.py PROVIDER."""

import json
import sys

from piper.tashkeel import TashkeelDiacritizer

TEXT = "ذهب الولد إلى المدرسة في الصباح وقرأ كتابا عن البحر مع صديقه"
diacritiser = TashkeelDiacritizer()
diacritiser.session.set_providers([sys.argv[1]])
print(json.dumps({"characters": len(TEXT), "text": diacritiser(TEXT)}))
