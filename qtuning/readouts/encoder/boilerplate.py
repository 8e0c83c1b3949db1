"""Model-written examples of what surrounds the point of a message. A piece of a text that is like them counts little.

They are never trained on. Without them, `Many thanks` would decide a task that tells praise from complaints.
"""

GREETINGS = ("Hello,", "Dear customer service,", "Good evening.", "Hi all,")
CLOSINGS = ("Thank you.", "Regards,", "Thanks for your help, and have a nice day.", "Yours sincerely,")
SIGNATURES = (
    "Alex Morgan",
    "Chris Taylor\nSales Director, Example Inc.",
    "Tel: 555 0100, info@example.com",
    "Sent from my phone",
)
NOTICES = (
    "This email is confidential. If you received it in error, delete it and tell the sender.",
    "The company is not liable for the content of this message, which is not legally binding.",
    "See our website for our terms and how we protect your data.",
    "All rights reserved. Company registration and VAT number.",
)
BOILERPLATE = (GREETINGS, CLOSINGS, SIGNATURES, NOTICES)
