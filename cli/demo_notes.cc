#include "cli/demo_notes.h"

namespace memshift {
namespace {

constexpr const char* kNotes[] = {
    "On 4 January Ana said that she has moved, and now lives in Porto. Her flat is on the third "
    "floor above a bakery, with a narrow balcony that faces the river. She misses her old "
    "neighbours, but likes being able to walk everywhere.",
    "On 9 January Ana said that she is allergic to peanuts. She carries an adrenaline pen in the "
    "front pocket of her bag, and wants every recipe checked for peanut oil too. Other nuts give "
    "her no trouble.",
    "On 15 January Ana said that she works as a marine biologist at a small research station. She "
    "studies how kelp forests recover after storms, and spends about two days a week on a boat "
    "taking samples.",
    "On 22 January Ana adopted a grey cat from the shelter, and named the cat Biscuit. He is four "
    "years old, hides from the vacuum cleaner, and will only drink from a running tap.",
    "On 28 January Ana asked for help with a budget. Her rent is 850 euros a month, and she wants "
    "to put 300 euros aside each month for a used camper van. She would rather cut restaurants "
    "than concerts.",
    "On 3 February Ana said that her brother Tomas teaches history in Lisbon. They phone each "
    "other "
    "on Sunday evenings. He is getting married in September, and has asked her to give a speech at "
    "the dinner.",
    "On 8 February Ana began learning the cello, an instrument she has wanted to play since "
    "school. "
    "Her lessons are on Wednesdays at seven. She rents it for now, and practises with a mute so as "
    "not to disturb the neighbours.",
    "On 14 February Ana said that she dislikes long answers. She wants the conclusion first, then "
    "the reasons, and no more than three options at a time. She reads most replies on her phone "
    "while on the tram.",
    "On 20 February Ana twisted her left ankle on wet steps near the harbour. The doctor found no "
    "fracture, and told her to rest it for three weeks, use ice in the evenings, and avoid diving "
    "until the swelling is gone.",
    "On 27 February Ana said that her favourite drink is ginger tea with lemon. She gave up coffee "
    "last autumn because it kept her awake, and does not want to be offered decaffeinated coffee "
    "either.",
    "On 5 March Ana booked a holiday: she will travel to Iceland for ten days in August. She plans "
    "to drive along the south coast, sleep in huts, and spend one day snorkelling between the "
    "continental plates.",
    "On 11 March Ana said that her laptop has started to shut down without warning. It is six "
    "years "
    "old. She has copied her field data to the station's server, and will replace the battery "
    "before buying a new machine.",
    "On 17 March Ana planted tomatoes, basil and mint on her balcony. The mint has its own pot so "
    "that it cannot spread. She asked to be reminded to water everything on Mondays and Fridays "
    "until the summer.",
    "On 23 March Ana said that her mother's birthday is on 12 June. Her mother collects old maps "
    "and no longer wants kitchen gadgets. Last year's present was a framed chart of the Azores, "
    "which went down well.",
    "On 30 March Ana submitted a paper about sea urchins to a journal. The reviews should take "
    "about three months. She is nervous about the statistics, because one of the five sites lost "
    "its sensors in a storm.",
    "On 6 April Ana joined a book club that meets in a library on the first Thursday of each "
    "month. "
    "They are reading a long novel about a lighthouse keeper. She is behind, and asked not to be "
    "told the ending.",
    "On 12 April Ana said that she rides a green bicycle to the station when it is dry. The ride "
    "takes twenty-five minutes. The back brake squeaks, and she means to learn to change the pads "
    "herself.",
    "On 19 April Ana cooked a fish stew for six friends, and it was a success. She used monkfish, "
    "potatoes and too much paprika. Next time she wants to make the stock a day earlier and buy "
    "more bread.",
    "On 25 April Ana said that she speaks Portuguese, English and a little French. She would like "
    "to improve her French before a conference in Brest, and has ten minutes a day for it at "
    "breakfast.",
    "On 2 May Ana's landlord agreed to repair the bathroom window, which has leaked since the "
    "winter. The builder is due on a Tuesday morning. She has photographs of the damage in case "
    "the deposit is ever disputed.",
    "On 8 May Ana said that she sleeps badly before days at sea. Reading on paper helps, and "
    "screens do not. She asked that no reminders be sent after nine in the evening, whatever they "
    "are about.",
    "On 14 May Ana started training for a half marathon in October. She runs three times a week "
    "along the river, slowly, and wants to finish in under two hours and ten minutes without "
    "hurting her ankle again.",
    "On 21 May Ana said that her best friend is Marta, a nurse whom she met at university. Marta "
    "works night shifts, so they usually meet for a late breakfast. She has a spare key to the "
    "flat.",
    "On 27 May Ana renewed her passport, which is now valid for five more years. Her diving "
    "certificate runs out in November, and renewing it needs a medical check that must be booked "
    "a month ahead.",
    "On 3 June Ana said that she prefers trains to planes for any journey under eight hours. She "
    "likes a window seat in the quiet carriage, and will pay a little more for a ticket that can "
    "be changed.",
    "On 10 June Ana agreed to supervise two students over the summer. One will count juvenile fish "
    "from video, and the other will build a cheap temperature logger. They meet every Monday at "
    "ten.",
    "On 16 June Ana bought a second-hand film camera at a market. The light meter is broken, so "
    "she "
    "guesses the exposure. Her first roll came out too dark, apart from one picture of fishing "
    "boats in fog.",
    "On 23 June Ana said that she volunteers at a beach clean-up on the last Saturday of each "
    "month. She keeps the tally of what is found. Rope and bottle caps are the commonest things by "
    "far.",
    "On 29 June Ana visited the dentist, who found nothing to fill but noticed that she grinds her "
    "teeth. She is to try a night guard for three months, and go back for a check in the autumn.",
    "On 5 July Ana said that the speech for the wedding should last four minutes. She wants to "
    "tell "
    "the story of the raft that they built as children, and to leave out anything about former "
    "girlfriends.",
    "On 12 July Ana changed her phone plan to one with more data, because the boat has no wireless "
    "network. It costs 18 euros a month, and can be cancelled at any time after the first half "
    "year.",
    "On 18 July Ana tried a pottery class and made two lopsided bowls. She enjoyed it, but will "
    "not "
    "go on, as she has too many evenings booked already. One of the bowls now holds her keys.",
    "On 24 July Ana said that she gets seasick only on large ferries, never on small boats. "
    "Tablets "
    "make her drowsy, so she stays on deck, eats dry crackers and keeps her eyes on the horizon.",
    "On 30 July Ana heard that her grant was renewed for two years. It pays for a new underwater "
    "drone and a part-time technician. The first progress report is due at the end of next March.",
    "On 2 August Ana made a packing list: wool layers, a rain shell, walking boots, an eye mask "
    "and "
    "a spare camera battery. She will borrow a sleeping bag, and takes only one piece of luggage.",
    "On 28 August Ana said that she wants to paint her kitchen yellow before the winter. She has "
    "tried three samples on the wall, and likes the palest one best in the morning light.",
};

constexpr DemoQuestion kQuestions[] = {
    {"Which city does Ana live in now?", "Porto"},
    {"What food is Ana allergic to?", "peanuts"},
    {"What is the name of Ana's cat?", "Biscuit"},
    {"Which instrument is Ana learning to play?", "cello"},
    {"Where will Ana travel on her holiday in August?", "Iceland"},
    {"When is the birthday of Ana's mother?", "June"},
    {"How much is Ana's rent?", "850"},
    {"How much does Ana's phone plan cost?", "18"},
};

}  // namespace

std::span<const char* const> DemoNotes() { return kNotes; }
std::span<const DemoQuestion> DemoQuestions() { return kQuestions; }

}  // namespace memshift
